# docker compose --file deploy/compose.yaml up cpu     (or cuda)
# BOXWRIGHT_API_KEY is passed on, if it is set.
name: boxwright

x-server: &server
  environment:
    BOXWRIGHT_API_KEY: ${BOXWRIGHT_API_KEY:-}
    BOXWRIGHT_DETECTORS: /etc/boxwright/detectors.toml
  volumes: [".:/etc/boxwright:ro"]  # the folder, so that a reload sees a file that was replaced
  ports: ["127.0.0.1:8000:8000"]
  read_only: true
  tmpfs: ["/tmp", "/home/boxwright:uid=10001"]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 70s

services:
  cpu:
    <<: *server
    image: boxwright
    build: { context: .., target: cpu }

  cuda:
    <<: *server
    image: boxwright:cuda
    build: { context: .., target: cuda }
    profiles: [cuda]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
