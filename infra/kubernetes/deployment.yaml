apiVersion: apps/v1
kind: Deployment
metadata: {name: zonal-ri}
spec:
  replicas: 1
  strategy: {type: Recreate} # two versions must not take turns at the same NodePools
  selector:
    matchLabels: {app.kubernetes.io/name: zonal-ri}
  template:
    metadata:
      labels: {app.kubernetes.io/name: zonal-ri}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: zonal-ri
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sync
          image: zonal-ri
          args: [karpenter, sync, --host=0.0.0.0]
          envFrom:
            - configMapRef: {name: zonal-ri}
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: cache, emptyDir: {}}
