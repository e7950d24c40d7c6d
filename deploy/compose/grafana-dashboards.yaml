apiVersion: 1
providers:
  - name: otel-gate
    type: file
    options:
      path: /etc/grafana/dashboards
