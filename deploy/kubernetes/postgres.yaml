# The queue: one PostgreSQL server, with no standby and no backups.
# To use a server of your own, leave this file out and change OTEL_GATE_QUEUE in kustomization.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gate-postgres
spec:
  serviceName: gate-postgres
  selector:
    matchLabels:
      app.kubernetes.io/name: gate-postgres
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gate-postgres
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # the image's postgres
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postgres
          image: postgres:17
          env:
            - name: POSTGRES_USER
              value: gate
            - name: POSTGRES_DB
              value: gate
            - name: POSTGRES_PASSWORD # read only when the volume is new
              valueFrom:
                secretKeyRef:
                  name: otel-gate-queue
                  key: password
            # Not the volume's root, which can hold lost+found.
            - name: PGDATA
              value: /var/lib/postgresql/data/queue
          ports:
            - containerPort: 5432
          # There is no liveness probe: it would cut a long recovery short.
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --port, "5432", --username, gate]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 512Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/postgresql/data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: gate-postgres
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: gate-postgres
  ports:
    - port: 5432
