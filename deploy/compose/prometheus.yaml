global:
  scrape_interval: 5s

rule_files:
  - /etc/prometheus/rules.yaml

# The gate is read both ways: its own page is the fresher, and its push holds the last counts before it stops.
scrape_configs:
  - job_name: gate
    static_configs:
      - targets: ["gate:4318"]
  - job_name: collector
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]
