global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

# Add your Alertmanager under `alerting`. Until then, alerts show only in Prometheus and on the Grafana board.

scrape_configs:
  - job_name: wardwatch
    # Compose gives each replica of a service an address under the service's name.
    dns_sd_configs:
      - names: [intake, scorer, scorer-gpu]
        type: A
        port: 9464
        refresh_interval: 15s
  - job_name: wardwatch-dashboard
    static_configs:
      - targets: ["dashboard:8480"]
