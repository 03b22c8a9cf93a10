apiVersion: 1
providers:
  - {name: Wardwatch, type: file, options: {path: /etc/grafana/boards}}
