apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: api.lab.test
featureGates: {ControlPlaneKubeletLocalMode: true, NodeLocalCRISocket: true, WaitForAllControlPlaneComponents: true, RootlessControlPlane: true}
