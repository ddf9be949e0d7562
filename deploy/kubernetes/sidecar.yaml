# Boxwright beside your detector, on a Unix socket that only the pod can reach. It needs Kubernetes 1.29 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: detector
spec:
  selector:
    matchLabels: { app: detector }
  template:
    metadata:
      labels: { app: detector }
    spec:
      # Or any Service named boxwright would set BOXWRIGHT_PORT to a URL.
      enableServiceLinks: false
      initContainers:
        # With restartPolicy, it starts before the detector and stops after it.
        - name: boxwright
          image: boxwright:0.1.0
          restartPolicy: Always
          env:
            - { name: BOXWRIGHT_UDS, value: /run/boxwright/socket }
            - { name: BOXWRIGHT_DRAIN_SECONDS, value: "0" }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { cpu: "2", memory: 2Gi }
          startupProbe:
            exec: &ready
              command: [boxwright, ready]
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 40
          livenessProbe:
            exec: *ready
            periodSeconds: 30
            timeoutSeconds: 15
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: socket, mountPath: /run/boxwright }
            # CuPy compiles in the first and keeps its kernels in the second. Several workers need the first too.
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /home/boxwright, subPath: home }
      containers:
        # Yours. It calls Client("unix:///run/boxwright/socket").
        - name: detector
          image: your-detector
          volumeMounts:
            - { name: socket, mountPath: /run/boxwright }
      volumes:
        - { name: socket, emptyDir: {} }
        - { name: scratch, emptyDir: {} }
