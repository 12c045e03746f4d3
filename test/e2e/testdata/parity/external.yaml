apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: 10.244.0.0/16}
dns: {disabled: true}
proxy: {disabled: true}
etcd:
  external:
    endpoints: ["https://10.77.0.11:2379", "https://etcd2.lab.test:2379"]
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/etcd/client/api.crt
    keyFile: /etc/etcd/private/api.key
