# One machine: the daemon with its embedded Ray and SQLite, Prometheus and Grafana.
# Run `deploy/make-secrets deploy/secrets` first. docs/reference/deploy.md lists the files that add to this.

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  samebits:
    <<: *confined
    image: samebits-cpu:0.1.0
    build: { context: ../.., dockerfile: deploy/Dockerfile, args: { BUILD: cpu } }
    hostname: ${NODE_NAME:?set it in .env}
    environment: # for `docker compose exec samebits samebits ...`
      SAMEBITS_TLS_CA: /etc/samebits/secrets/tls.crt
      SAMEBITS_TOKEN_FILE: /etc/samebits/secrets/operator-token
    ports: ["127.0.0.1:7447:7447", "127.0.0.1:9447:9447"]
    volumes:
      - ./settings:/etc/samebits/settings:ro
      - store:/var/lib/samebits
      - home:/home/samebits # for caches; under podman, a tmpfs would belong to root
    secrets:
      - { source: tls.crt, target: /etc/samebits/secrets/tls.crt }
      - { source: tls.key, target: /etc/samebits/secrets/tls.key }
      - { source: operator-token, target: /etc/samebits/secrets/operator-token }
      - { source: read-token, target: /etc/samebits/secrets/read-token }
    tmpfs: # compiled kernels are loaded from it
      - /tmp:exec,mode=1777
    shm_size: 1gb
    stop_grace_period: 30s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        # No spaces, because podman splits the arguments at them.
        - c=__import__("http.client").client.HTTPConnection("127.0.0.1",9447);c.request("GET","/healthz");exit(c.getresponse().status!=200)
      start_period: 60s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus:/etc/prometheus/samebits:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.3
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      # Each of these would call out.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/dashboards:/etc/grafana/dashboards/samebits:ro
      - grafana:/var/lib/grafana
    secrets: [grafana-password]
    tmpfs: ["/tmp:mode=1777"]

volumes:
  store:
  home:
  prometheus:
  grafana:

secrets:
  tls.crt: { file: ../secrets/tls.crt }
  tls.key: { file: ../secrets/tls.key }
  operator-token: { file: ../secrets/operator-token }
  read-token: { file: ../secrets/read-token }
  grafana-password: { file: ../secrets/grafana-password }
