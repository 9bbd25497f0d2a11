apiVersion: apps/v1
kind: Deployment
metadata:
  name: pawl
spec:
  replicas: 2
  selector:
    matchLabels: {app: pawl}
  template:
    metadata:
      labels: {app: pawl}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: pawl
          image: registry.example.com/pawl:1
          args: [run, --json, --listen, "0.0.0.0:9464", /etc/pawl/pawl.yaml]
          envFrom:
            - secretRef: {name: pawl}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 768Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: pipeline, mountPath: /etc/pawl, readOnly: true}
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - {name: pipeline, configMap: {name: pawl}}
        - {name: scratch, emptyDir: {}}
