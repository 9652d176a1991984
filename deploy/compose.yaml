# The index on an S3 server of its own. docs/reference/deploying.md has the commands.

name: tierwheel

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: tierwheel
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET to a long random string}

x-index: &index
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    <<: *credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    TIERWHEEL_STORE: s3://wheels/index
    TIERWHEEL_UPSTREAM: pypi

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *credentials
    volumes: [s3:/data]
    restart: unless-stopped

  bucket:
    <<: *index
    entrypoint: [python, -c]
    command:
      - |
        import boto3, botocore.config
        patient = botocore.config.Config(retries={"max_attempts": 10})  # While the server starts.
        s3 = boto3.client("s3", config=patient)
        if not s3.list_buckets()["Buckets"]:
            s3.create_bucket(Bucket="wheels")
    depends_on: [s3]

  index:
    <<: *index
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      bucket: {condition: service_completed_successfully}
    stop_grace_period: 75s
    restart: unless-stopped

volumes:
  s3:
