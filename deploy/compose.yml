# A PACS that forwards each MR series for triage and stores the results. README.md has the commands.
name: dicom-cad

x-node-settings: &node-settings
  DICOM_CAD_PEERS: '["ORTHANC@orthanc:4242"]'
  DICOM_CAD_HTTP__HOST: 0.0.0.0
  # Docker's forwarder stands where a proxy would. That is safe while the port is published on loopback only.
  DICOM_CAD_HTTP__PROXY: '["172.16.0.0/12", "192.168.0.0/16"]'

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Time to finish the open associations and the running work.
  stop_grace_period: 100s
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8112); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
    start_period: 30s
  logging:
    driver: local

x-cluster-node: &cluster-node
  <<: *node
  profiles: [cluster]
  environment:
    <<: *node-settings
    DICOM_CAD_DATABASE_URL: postgresql://dicom_cad@postgres/dicom_cad
    DICOM_CAD_SPOOL_DIR: /var/spool/dicom-cad
    PGPASSWORD: ${POSTGRES_PASSWORD:?put it in deploy/.env}
  networks: [default, database]
  depends_on:
    orthanc: {condition: service_started}
    postgres: {condition: service_healthy}

services:
  orthanc:
    image: orthancteam/orthanc:25.12.3
    restart: unless-stopped
    environment:
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?put it in deploy/.env}"}'
      DICOM_WEB_PLUGIN_ENABLED: "true"
      OHIF_PLUGIN_ENABLED: "true"
      # Without it, DCMTK waits some 40 ms for each image.
      TCP_NODELAY: "1"
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    volumes: ["./orthanc:/etc/orthanc:ro", "orthanc:/var/lib/orthanc/db"]

  node:
    <<: *node
    environment: *node-settings
    ports: ["127.0.0.1:8112:8112"]
    volumes: ["node:/var/lib/dicom-cad"]
    depends_on: [orthanc]

  node-a:
    <<: *cluster-node
    ports: ["127.0.0.1:8113:8112"]
    volumes: ["node-a:/var/lib/dicom-cad", "spool:/var/spool/dicom-cad"]

  node-b:
    <<: *cluster-node
    ports: ["127.0.0.1:8114:8112"]
    volumes: ["node-b:/var/lib/dicom-cad", "spool:/var/spool/dicom-cad"]

  postgres:
    image: postgres:15
    profiles: [cluster]
    restart: unless-stopped
    environment:
      POSTGRES_USER: dicom_cad
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in deploy/.env}
    healthcheck:
      # Over TCP: while it sets itself up, the server answers on its Unix socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dicom_cad]
      interval: 5s
      retries: 24
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]

networks:
  database:
    internal: true

volumes:
  orthanc:
  node:
  node-a:
  node-b:
  spool:
  postgres:
