apiVersion: v1
kind: Service
metadata:
  name: legate
spec:
  selector:
    app.kubernetes.io/name: legate
  ports:
    - name: a2a
      port: 8080
      targetPort: a2a
---
# The admin port serves metrics with no token, so only the monitoring namespace reaches it. The kubelet always can.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: legate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: legate
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: a2a
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: admin
