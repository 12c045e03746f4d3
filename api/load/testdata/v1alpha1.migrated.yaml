apiVersion: kubeadm.k8s.io/v1beta4
bootstrapTokens:
- token: k3x9ab.f00dfeed12345678
  ttl: 0s
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 192.0.2.10
  bindPort: 8443
nodeRegistration:
  criSocket: unix:///run/crio/crio.sock
  name: old-1
  taints: []
---
apiServer:
  certSANs:
  - api.example.com
  extraArgs:
  - name: audit-log-maxage
    value: "7"
  - name: authorization-mode
    value: Node,RBAC,Webhook
  - name: v
    value: "2"
  extraVolumes:
  - hostPath: /etc/policy
    mountPath: /etc/policy
    name: policy
    readOnly: true
  - hostPath: /var/log/api
    mountPath: /var/log/api
    name: logs
apiVersion: kubeadm.k8s.io/v1beta4
controlPlaneEndpoint: lb.example.com
controllerManager: {}
dns: {}
etcd:
  local:
    dataDir: /data/etcd
    imageRepository: mirror.example.com:5000/coreos
    imageTag: v3.5.21
imageRepository: registry.k8s.io
kind: ClusterConfiguration
kubernetesVersion: v1.10.4
networking: {}
proxy: {}
scheduler: {}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 50
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
featureGates:
  SupportIPVSProxyMode: true
kind: KubeProxyConfiguration
mode: ipvs
