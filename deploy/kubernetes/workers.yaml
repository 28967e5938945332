# Two pools that share every job. Scale either, to zero too, at any time.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tilepipe  # of the workers and the job: bind your cloud's role for the buckets to it
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tilepipe-gpu-worker
spec:
  replicas: 1
  selector:
    matchLabels: {app: tilepipe, role: gpu-worker}
  template:
    metadata:
      labels: {app: tilepipe, role: gpu-worker}
    spec:
      serviceAccountName: tilepipe
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: tilepipe
          args:
            - worker
            - tls://scheduler:8786
            - --device=gpu
            - --port=8788
            - --dashboard-address=0.0.0.0:8785
            - --tls-ca-file=/tls/cert.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          envFrom:
            - secretRef: {name: tilepipe-storage, optional: true}
          ports:
            - {name: dask, containerPort: 8788}
            - {name: http, containerPort: 8785}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            limits:  # the worker takes its threads and its memory limit from these
              cpu: "14"
              memory: 12Gi
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: tilepipe-tls, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tilepipe-cpu-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: tilepipe, role: cpu-worker}
  template:
    metadata:
      labels: {app: tilepipe, role: cpu-worker}
    spec:
      serviceAccountName: tilepipe
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: tilepipe
          args:
            - worker
            - tls://scheduler:8786
            - --device=cpu
            - --port=8788
            - --dashboard-address=0.0.0.0:8785
            - --tls-ca-file=/tls/cert.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          envFrom:
            - secretRef: {name: tilepipe-storage, optional: true}
          ports:
            - {name: dask, containerPort: 8788}
            - {name: http, containerPort: 8785}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            limits:  # the worker takes its threads and its memory limit from these
              cpu: "4"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: tilepipe-tls, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {}
