# Boxwright as a service that scales with its load. Point `image` at your own build, and first make the key:
#   kubectl create secret generic boxwright --from-literal api-key="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: boxwright
data:
  detectors.toml: |
    [street]
    preset = "yolov8"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: boxwright
spec:
  selector:
    matchLabels: { app: boxwright }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: boxwright }
    spec:
      # Or the Service below would set BOXWRIGHT_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: boxwright
          image: boxwright:0.1.0
          ports: [{ name: http, containerPort: 8000 }]
          env:
            - { name: BOXWRIGHT_DETECTORS, value: /etc/boxwright/detectors.toml }
            - name: BOXWRIGHT_API_KEY
              valueFrom:
                secretKeyRef: { name: boxwright, key: api-key }
            # Long enough for every node to stop sending here.
            - { name: BOXWRIGHT_DRAIN_SECONDS, value: "10" }
            # These five keep it within its memory limit.
            - { name: BOXWRIGHT_MAX_BODY_BYTES, value: "67108864" }
            - { name: BOXWRIGHT_MAX_JSON_VALUES, value: "4194304" }
            - { name: BOXWRIGHT_MAX_ANSWER_VALUES, value: "8388608" }
            - { name: BOXWRIGHT_MAX_WORKING_BYTES, value: "402653184" }
            - { name: BOXWRIGHT_MAX_BYTES_IN_FLIGHT, value: "134217728" }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { cpu: "2", memory: 4Gi }
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            # Only a restart mends a lost GPU, and /readyz never fails from mere load.
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: detectors, mountPath: /etc/boxwright, readOnly: true }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /home/boxwright, subPath: home }
      volumes:
        - { name: detectors, configMap: { name: boxwright } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: boxwright
spec:
  selector: { app: boxwright }
  ports: [{ name: http, port: 8000, targetPort: http }]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: boxwright
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: boxwright }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: boxwright
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: boxwright }
