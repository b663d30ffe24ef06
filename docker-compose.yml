# Needs TRAJECTA_DATABASE_PASSWORD, for example in a file named .env. See docs/deployment.md.
name: trajecta

x-trajecta: &trajecta
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - path: .env
      required: false
  environment:
    # The volume's mount point, which .env must not override.
    TRAJECTA_DATA_DIR: /var/lib/trajecta
    TRAJECTA_DATABASE_URL: ${TRAJECTA_DATABASE_URL:-postgresql://trajecta@database/trajecta}
    PGPASSWORD: ${TRAJECTA_DATABASE_PASSWORD:?choose a long random password}
  volumes:
    - files:/var/lib/trajecta
  depends_on:
    database:
      condition: service_healthy

services:
  database:
    image: postgres:17-bookworm
    user: postgres
    restart: unless-stopped
    # PostgreSQL's own log would otherwise quote the values of a failed statement.
    command: [postgres, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic, -c, max_connections=300]
    environment:
      POSTGRES_USER: trajecta
      POSTGRES_PASSWORD: ${TRAJECTA_DATABASE_PASSWORD:?choose a long random password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trajecta]
      interval: 5s
      retries: 12

  web:
    <<: *trajecta
    # Only this machine, since a TLS proxy belongs in front.
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/ready')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *trajecta
    command: [trajecta, worker]
    healthcheck:
      test: [CMD, trajecta, worker, --check]
      interval: 30s
      timeout: 20s
      start_period: 60s

volumes:
  database:
  files:
