apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "fd77::1"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: "[fd77::200]:6443"
networking: {serviceSubnet: "fd00:10:96::/112", podSubnet: "fd00:10:244:0::/56"}
etcd:
  local:
    extraArgs:
    - {name: listen-client-urls, value: "https://[::]:2379"}
controllerManager:
  extraArgs:
  - {name: bind-address, value: "::"}
scheduler:
  extraArgs:
  - {name: bind-address, value: "::1"}
