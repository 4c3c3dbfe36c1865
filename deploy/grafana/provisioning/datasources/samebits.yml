apiVersion: 1
datasources:
  - name: samebits
    uid: samebits-prometheus
    type: prometheus
    access: proxy
    url: ${PROMETHEUS_URL} # from Grafana's environment, such as http://prometheus:9090
    jsonData:
      timeInterval: 30s # the scrape interval
