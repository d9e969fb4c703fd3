# MONGO_PASSWORD=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up --scale worker=4
name: distopt

services:
  mongo:
    image: mongo:8.3
    restart: unless-stopped
    environment:
      # Turns off the per-CPU caches of MongoDB 8, with which it does not run on Linux 6.19.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: distopt
      MONGO_INITDB_ROOT_PASSWORD: ${MONGO_PASSWORD:?set MONGO_PASSWORD to letters and digits}
    ports:
      - 127.0.0.1:27317:27017 # this machine only, since there is no TLS
    volumes:
      - data:/data/db
    healthcheck:
      # By host name, which the image's loopback-only first start does not answer on.
      test: [CMD, mongosh, --quiet, --host, mongo, --eval, "db.runCommand({ping: 1})"]
      interval: 5s
      retries: 24

  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [worker, --processes, "1"]
    cpus: 1
    init: true
    restart: unless-stopped
    environment:
      DISTOPT_MONGO: mongodb://distopt:${MONGO_PASSWORD:?}@mongo/distopt?authSource=admin
    depends_on:
      mongo:
        condition: service_healthy

volumes:
  data:
