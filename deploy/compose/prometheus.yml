global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files: # compose.yaml mounts ../prometheus there
  - samebits/rules.yml
  - samebits/alerts.yml

# To be told of alerts, name your Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["alertmanager.example:9093"]

scrape_configs:
  - job_name: samebits # the alerts and dashboards look for this name
    static_configs:
      - targets: ["samebits:9447"]
