apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- {token: live01.0123456789abcdef, description: first, ttl: 3h}
- {token: live02.0123456789abcdef, ttl: 0s, usages: [authentication], groups: ["system:bootstrappers:racks"]}
certificateKey: 000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f
nodeRegistration:
  name: first
  taints:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  - {key: dedicated, value: control, effect: PreferNoSchedule}
  kubeletExtraArgs:
  - {name: node-labels, value: zone=007}
patches: {directory: /root/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: 10.77.0.1:6443
networking: {podSubnet: 10.244.0.0/16, dnsDomain: harbour.internal}
apiServer:
  certSANs: [api.lab.test]
  extraArgs:
  - {name: profiling, value: "false"}
etcd:
  local:
    extraArgs:
    - {name: listen-metrics-urls, value: "http://0.0.0.0:2381"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 60
