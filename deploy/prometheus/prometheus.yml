# Scrapes a samebits daemon on this machine: prometheus --config.file=prometheus.yml
global:
  # The metrics change only when a sweep finishes.
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files: # beside this file
  - rules.yml
  - alerts.yml

scrape_configs:
  - job_name: samebits # SamebitsDaemonDown looks for this name
    static_configs:
      - targets: ["127.0.0.1:9447"] # the daemon's --http address
