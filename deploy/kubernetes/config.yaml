# The nodes reload this when the kubelet has updated their copy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: legate
data:
  legate.toml: |
    [server]
    listen = "0.0.0.0:8080"
    admin_listen = "0.0.0.0:8081"
    public_url = "https://agents.acme.example"
    database_url = "postgres://legate@postgres.acme.example/legate?sslmode=require"
    database_password = { env = "DATABASE_PASSWORD" }

    [limits]
    drain_timeout = "30s"
    max_buffered = "256MiB"

    # Name each pod of a StatefulSet, so that a task stays with the one that has it.
    [agents."acme/assistant"]
    url = ["http://assistant-0.assistant:9001", "http://assistant-1.assistant:9001"]
    inbound = ["acme/*"]
