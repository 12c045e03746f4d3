apiVersion: kubeadm.k8s.io/v1alpha1
kind: MasterConfiguration
api:
  advertiseAddress: 192.0.2.10
  bindPort: 8443
  controlPlaneEndpoint: LB.example.com
nodeName: old-1
criSocket: /run/crio/crio.sock
noTaintMaster: true
token: k3x9ab.f00dfeed12345678
tokenTTL: 0s
kubernetesVersion: v1.10.4
imageRepository: k8s.gcr.io
authorizationModes: [Node, RBAC, Webhook]
cloudProvider: aws
privilegedPods: true
apiServerCertSANs: [api.example.com]
apiServerExtraArgs:
  v: "2"
  audit-log-maxage: "7"
apiServerExtraVolumes:
  - {name: policy, hostPath: /etc/policy, mountPath: /etc/policy}
  - {name: logs, hostPath: /var/log/api, mountPath: /var/log/api, writable: true}
etcd:
  dataDir: /data/etcd
  image: mirror.example.com:5000/coreos/etcd:v3.5.21
featureGates:
  CoreDNS: true
kubeProxy:
  config:
    mode: ipvs
    featureGates: SupportIPVSProxyMode=true
kubeletConfiguration:
  baseConfig:
    maxPods: 50
