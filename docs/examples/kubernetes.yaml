# Profiles every GPU process on one node for a minute. It has not been tried on a cluster.
#
# Fill in the node, and an image that has whyidle on its PATH. Then:
#   kubectl apply -f kubernetes.yaml
#   kubectl logs -f whyidle
# The recording stays on the node, in /var/lib/whyidle.
apiVersion: v1
kind: Pod
metadata:
  name: whyidle
spec:
  nodeName: NODE
  restartPolicy: Never
  hostPID: true
  # Brings in NVML without taking a GPU from any job. Leave it out on GKE, and where this is the default runtime.
  runtimeClassName: nvidia
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
  containers:
    - name: whyidle
      image: IMAGE
      command: [whyidle, attach, --duration, 1m, -o, "/recordings/{time}.whyidle"]
      env:
        - name: NVIDIA_VISIBLE_DEVICES
          value: all
        - name: NVIDIA_DRIVER_CAPABILITIES
          value: utility
        # GKE has no `nvidia` runtime class, and keeps its driver on the node. Elsewhere the folder is empty.
        - name: LD_LIBRARY_PATH
          value: /gke-driver/lib64
      securityContext:
        privileged: true
      volumeMounts:
        - name: recordings
          mountPath: /recordings
        - name: gke-driver
          mountPath: /gke-driver
          readOnly: true
  volumes:
    - name: recordings
      hostPath:
        path: /var/lib/whyidle
        type: DirectoryOrCreate
    - name: gke-driver
      hostPath:
        path: /home/kubernetes/bin/nvidia
        type: DirectoryOrCreate
