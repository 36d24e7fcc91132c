# A broker, a learner and a controller. docs/deployment.md has the commands.
# PLANT is a preset, or /plant/NAME.toml for a file in the folder PLANT_FOLDER.
name: rtpace

x-daemon: &daemon
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  broker:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    ports: ["127.0.0.1:1883:1883"]
    environment:
      PASSWORDS: |
        controller:${CONTROLLER_PASSWORD:?}
        learner:${LEARNER_PASSWORD:?}
        operator:${OPERATOR_PASSWORD:?}
        device0:${DEVICE_PASSWORD:?}
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ../mosquitto/acl:/acl:ro
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        rm -f /tmp/passwords /tmp/acl
        printf %s "$$PASSWORDS" > /tmp/passwords
        mosquitto_passwd -U /tmp/passwords
        cat /acl > /tmp/acl
        chown mosquitto:mosquitto /tmp/passwords /tmp/acl
        exec mosquitto -c /mosquitto/config/mosquitto.conf

  learner:
    <<: *daemon
    command: [learner, "${PLANT:-pendulum}"]
    environment:
      RTPACE_BROKER: mqtt://learner@broker
      RTPACE_BROKER_PASSWORD: ${LEARNER_PASSWORD:?}
    volumes: ["learner:/state", "${PLANT_FOLDER:-../../rtpace/presets}:/plant:ro"]

  controller:
    <<: *daemon
    command: [controller, "${PLANT:-pendulum}"]
    environment:
      RTPACE_BROKER: mqtt://controller@broker
      RTPACE_BROKER_PASSWORD: ${CONTROLLER_PASSWORD:?}
    volumes: ["controller:/state", "${PLANT_FOLDER:-../../rtpace/presets}:/plant:ro"]

volumes:
  learner:
  controller:
