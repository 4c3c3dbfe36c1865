# Scrapes a samebits daemon on this machine: prometheus --config.file=prometheus.yml
global:
  # The metrics change only when a sweep finishes.
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files: # beside this file
  - rules.yml
  - alerts.yml

# To be told of alerts, name your Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: samebits # SamebitsDaemonDown looks for this name
    static_configs:
      - targets: ["127.0.0.1:9447"] # the daemon's --http address
