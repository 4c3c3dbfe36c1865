# Scrapes a samebits daemon on this machine: prometheus --config.file=prometheus.yml
scrape_configs:
  - job_name: samebits
    # The metrics change only when a sweep finishes.
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:9447"] # the daemon's --http address
