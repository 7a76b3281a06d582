# Put cmkit.toml in ./config, with state = "/var/lib/cmkit", and any secrets in ./secrets.env.
services:
  cmkit:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: cmkit
    restart: unless-stopped
    init: true
    stop_grace_period: 60s
    env_file:
      - path: secrets.env
        required: false
    volumes:
      - ./config:/etc/cmkit:ro
      - state:/var/lib/cmkit
    # For the review page, the config needs http = "0.0.0.0:8765" and a password.
    ports:
      - 127.0.0.1:8765:8765
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local

volumes:
  state:
