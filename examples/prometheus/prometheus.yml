rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dbos
    scrape_interval: 30s
    authorization:
      # Holds the dashboard's DBOS_UI_TOKEN.
      credentials_file: token
    static_configs:
      - targets: ["127.0.0.1:8432"]
