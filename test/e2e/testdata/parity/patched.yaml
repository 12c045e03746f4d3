apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {taints: []}
patches: {directory: /root/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: 10.77.0.200
imageRepository: mirror.lab.test/k8s
apiServer:
  extraArgs:
  - {name: authorization-config, value: /etc/kubernetes/pki/authorization.yaml}
  - {name: bind-address, value: 127.0.0.1}
