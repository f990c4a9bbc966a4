name: spangate

services:
  spangate:
    image: spangate:0.2.0
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      SPANGATE_ACCESS_SEND_TOKEN: ${SPANGATE_ACCESS_SEND_TOKEN:?needs 16 or more random characters}
      SPANGATE_ACCESS_REPORT_TOKEN: ${SPANGATE_ACCESS_REPORT_TOKEN:?needs 16 or more random characters}
      SPANGATE_ACCESS_READ_TOKEN: ${SPANGATE_ACCESS_READ_TOKEN:?needs 16 or more random characters}
      SPANGATE_ACCESS_ADMIN_TOKEN: ${SPANGATE_ACCESS_ADMIN_TOKEN:?needs 16 or more random characters}
    # Docker's published ports bypass the host's firewall, and there is no TLS here.
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes:
      - store:/var/lib/spangate
      - ${SPANGATE_RULES_DIR:-../rules}:/etc/spangate/rules:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # The server commits and scores what it has acknowledged before it exits.
    stop_grace_period: 60s

volumes:
  store:
