apiVersion: 1
providers:
  - name: samebits
    folder: samebits
    type: file
    options:
      path: /etc/grafana/dashboards/samebits # where ../../dashboards is copied or mounted
