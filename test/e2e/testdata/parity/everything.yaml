apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- {token: parity.0123456789abcdef, description: first, ttl: 1h, usages: [signing, authentication], groups: ["system:bootstrappers:racks"]}
certificateKey: 000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f
skipPhases: [show-join-command]
localAPIEndpoint: {advertiseAddress: 10.77.0.1, bindPort: 8443}
nodeRegistration:
  name: first.lab.test
  criSocket: unix:///run/containerd/containerd.sock
  taints:
  - {key: dedicated, value: control, effect: NoExecute}
  kubeletExtraArgs:
  - {name: node-ip, value: "10.77.0.1,fd77::1"}
  - {name: node-labels, value: "zone=007,rack=1e3"}
  - {name: v, value: "2"}
  ignorePreflightErrors: [Swap]
  imagePullPolicy: Never
  imagePullSerial: false
timeouts:
  controlPlaneComponentHealthCheck: 6m5s
  kubeletHealthCheck: 1m
  kubernetesAPICall: 30s
  etcdAPICall: 30s
  tlsBootstrap: 1m
  discovery: 1m
  upgradeManifests: 1m
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: vVERSION
clusterName: harbour
controlPlaneEndpoint: api.lab.test:443
certificatesDir: /srv/pki
imageRepository: mirror.lab.test:5000/k8s
encryptionAlgorithm: ECDSA-P256
certificateValidityPeriod: 720h
caCertificateValidityPeriod: 17520h
networking:
  dnsDomain: harbour.internal
  serviceSubnet: 10.100.0.0/20,fd00:10:96::/112
  podSubnet: 10.244.0.0/16,fd00:10:244::/56
dns: {imageRepository: dns.lab.test/images, imageTag: v1.11.4}
etcd:
  local:
    imageRepository: etcd.lab.test/images
    imageTag: 3.5.24-0
    dataDir: /srv/etcd
    serverCertSANs: [etcd.lab.test, 10.77.0.201]
    peerCertSANs: [peer.lab.test, "fd77::201"]
    extraArgs:
    - {name: listen-metrics-urls, value: "http://0.0.0.0:2391"}
    - {name: snapshot-count, value: "5000"}
    - {name: quota-backend-bytes, value: "8589934592"}
    extraEnvs:
    - {name: GOGC, value: "50"}
apiServer:
  certSANs: ["*.k8s.lab.test", 10.77.0.200, "fd77::200", kubernetes, LB-1.Lab.Test]
  extraArgs:
  - {name: audit-log-path, value: /var/log/audit/api.log}
  - {name: authorization-mode, value: "Node,RBAC,Webhook"}
  - {name: authorization-webhook-config-file, value: /etc/api/webhook.yaml}
  - {name: enable-admission-plugins, value: "NodeRestriction,AlwaysPullImages"}
  - {name: service-account-issuer, value: "https://z.lab.test"}
  - {name: service-account-issuer, value: "https://a.lab.test"}
  - {name: runtime-config, value: ""}
  extraEnvs:
  - {name: TZ, value: UTC}
  - name: POD
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  extraVolumes:
  - {name: audit, hostPath: /var/log/api, mountPath: /var/log/audit, pathType: DirectoryOrCreate}
  - {name: webhook, hostPath: /etc/api, mountPath: /etc/api, readOnly: true}
  - {name: ca-certs, hostPath: /etc/own-certs, mountPath: /etc/ssl/certs, readOnly: true, pathType: Directory}
controllerManager:
  extraArgs:
  - {name: bind-address, value: 0.0.0.0}
  - {name: node-cidr-mask-size-ipv4, value: "25"}
  - {name: flex-volume-plugin-dir, value: /opt/flex}
  - {name: secure-port, value: "11257"}
  extraEnvs:
  - {name: GOMAXPROCS, value: "2"}
  extraVolumes:
  - {name: zone, hostPath: /etc/localtime, mountPath: /etc/localtime, readOnly: true, pathType: File}
scheduler:
  extraArgs:
  - {name: bind-address, value: 10.77.0.1}
  - {name: config, value: /etc/scheduler.yaml}
  extraEnvs:
  - {name: https_proxy, value: "http://10.77.0.254:8080"}
  extraVolumes:
  - {name: config, hostPath: /etc/scheduler.yaml, mountPath: /etc/scheduler.yaml, readOnly: true, pathType: FileOrCreate}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
clusterDNS: [169.254.20.10]
maxPods: 60
serverTLSBootstrap: true
rotateCertificates: false
failSwapOn: false
allowedUnsafeSysctls: ["net.core.somaxconn"]
evictionHard: {memory.available: 200Mi, nodefs.available: 5%}
systemReserved: {cpu: 100m}
shutdownGracePeriod: 90s
readOnlyPort: 0
featureGates: {RotateKubeletServerCertificate: true}
authentication:
  webhook: {cacheTTL: 30s}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
metricsBindAddress: 0.0.0.0:10249
ipvs: {strictARP: true, scheduler: lc, excludeCIDRs: [10.77.0.200/32]}
conntrack: {maxPerCore: 0}
