# Workers for a MongoDB that is already running. First store its address:
#   printf %s "$DISTOPT_MONGO" | kubectl create secret generic distopt --from-file=mongo=/dev/stdin
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distopt-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: distopt-worker}
  template:
    metadata:
      labels: {app: distopt-worker}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: distopt:0.1.0 # build deploy/Dockerfile, push it, and name it here
          args: [worker]
          env:
            - name: DISTOPT_MONGO
              valueFrom:
                secretKeyRef: {name: distopt, key: mongo}
            - {name: DISTOPT_CACHE, value: /cache}
          resources: # the worker sizes its processes to these limits
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: 20Gi}
