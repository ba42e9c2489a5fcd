# A gateway in front of PostgreSQL and MySQL. Run docker/make-secrets first; see docs/deployment.md.
name: runglass

x-runglass: &runglass
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    RUNGLASS_CONFIG: /etc/runglass.toml
  env_file: secrets/gateway.env
  volumes:
    - ./runglass.toml:/etc/runglass.toml:ro
    - data:/data # the replica, which a new container would otherwise fill again
  secrets: [jwt_secret, metrics_token, postgres_password, mysql_password]
  init: true # reaps the process that fills a replica, if its worker dies
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *runglass
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      migrate: { condition: service_completed_successfully }
    restart: unless-stopped
    stop_grace_period: 40s

  migrate:
    <<: *runglass
    command: [migrate]
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }
      mysql: { condition: service_healthy }

  # Both health checks go over TCP: while a database sets itself up, it answers on its socket alone.
  postgres:
    image: postgres:15
    environment:
      POSTGRES_DB: runglass
      POSTGRES_USER: runglass
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
    secrets: [postgres_password]
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, runglass]
      interval: 3s
      retries: 40
    restart: unless-stopped

  mysql:
    image: mysql:9.6
    environment:
      MYSQL_DATABASE: runglass
      MYSQL_USER: runglass
      MYSQL_PASSWORD_FILE: /run/secrets/mysql_password
      MYSQL_ROOT_PASSWORD_FILE: /run/secrets/mysql_root_password
    secrets: [mysql_password, mysql_root_password]
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      test: [CMD, mysqladmin, ping, --host, 127.0.0.1, --silent]
      interval: 3s
      retries: 60
    restart: unless-stopped

volumes:
  data:
  postgres:
  mysql:

secrets:
  jwt_secret: { file: secrets/jwt_secret }
  metrics_token: { file: secrets/metrics_token }
  postgres_password: { file: secrets/postgres_password }
  mysql_password: { file: secrets/mysql_password }
  mysql_root_password: { file: secrets/mysql_root_password }
