# One job for each cluster, with a name that starts with `quorate`, and each node as a target.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: quorate
    static_configs:
      - targets: ["127.0.0.1:7400", "127.0.0.1:7401", "127.0.0.1:7402"]
