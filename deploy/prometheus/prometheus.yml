global:
  # The Grafana data source states the same interval.
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The dashboard and the alerts look for jobs with "spillway" in their names.
  - job_name: spillway
    static_configs:
      - targets: ["spillway:8000"]
