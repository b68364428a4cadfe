apiVersion: apps/v1
kind: Deployment
metadata: {name: zonal-ri}
spec:
  replicas: 2 # one leads, and the other stands by
  strategy: {type: RollingUpdate}
  selector:
    matchLabels: {app.kubernetes.io/name: zonal-ri}
  template:
    metadata:
      labels: {app.kubernetes.io/name: zonal-ri}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: zonal-ri
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: zonal-ri}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sync
          image: zonal-ri
          args: [karpenter, sync, "--host=::"] # every address, IPv4 and IPv6
          envFrom:
            - configMapRef: {name: zonal-ri}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe: # the port opens once the catalog's prices have loaded
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 768Mi} # enough for about 60,000 pods; 150,000 need 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: cache, emptyDir: {}}
