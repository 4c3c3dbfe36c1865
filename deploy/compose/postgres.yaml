# Keeps the records in PostgreSQL: docker compose -f compose.yaml -f postgres.yaml up
services:
  samebits:
    environment:
      SAMEBITS_STORE_URL: postgresql://samebits@postgres/samebits
    env_file: ../secrets/postgres.env
    networks: [default, database]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:15-bookworm
    user: postgres
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      POSTGRES_USER: samebits
      POSTGRES_DB: samebits
    env_file: ../secrets/postgres.env
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    tmpfs: ["/tmp:mode=1777", "/run/postgresql:mode=1777"]
    healthcheck:
      # By TCP, which the server that first fills the volume does not open.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=samebits]
      interval: 5s
      start_period: 60s

networks:
  database: { internal: true }

volumes:
  postgres:
