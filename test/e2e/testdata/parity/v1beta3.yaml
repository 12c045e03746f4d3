apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
nodeRegistration:
  criSocket: /run/containerd/containerd.sock
  kubeletExtraArgs: {cloud-provider: external, hostname-override: node1, node-labels: ""}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: VERSION
featureGates: {PublicKeysECDSA: true}
networking: {serviceSubnet: 172.20.0.0/24}
apiServer:
  timeoutForControlPlane: 10m
  certSANs: [localhost]
  extraArgs: {profiling: "false", bind-address: 0.0.0.0}
controllerManager:
  extraArgs: {cluster-name: other, allocate-node-cidrs: "false"}
scheduler:
  extraArgs: null
etcd:
  local:
    extraArgs: {election-timeout: "5000", advertise-client-urls: "https://10.77.0.1:2379,https://node1:2379"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
resolvConf: /etc/pods.conf
healthzPort: 0
staticPodPath: /etc/kubernetes/manifests
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
clusterCIDR: 172.21.0.0/16
