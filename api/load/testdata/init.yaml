apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: k3x9ab.f00dfeed12345678
    description: "Zoë's racks"
    ttl: 2h
  - expires: 2099-01-31T12:00:00Z
localAPIEndpoint:
  advertiseAddress: 192.0.2.10
  bindPort: 8443
nodeRegistration:
  name: cp-1
  taints: []
  imagePullSerial: false
  kubeletExtraArgs:
    - name: node-labels
      value: rack=a1
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: lb.example.com:6443
networking:
  podSubnet: 10.244.0.0/16,fd00:244::/56
apiServer:
  certSANs:
    - "*.k8s.example.com"
    - 192.0.2.9
  extraArgs:
    - name: service-account-issuer
      value: https://z.example.com
    - name: service-account-issuer
      value: https://a.example.com
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 200
allowedUnsafeSysctls:
  - net.core.somaxconn
evictionHard:
  memory.available: 200Mi
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
