apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: api.lab.test
featureGates: {ControlPlaneKubeletLocalMode: false, NodeLocalCRISocket: false, WaitForAllControlPlaneComponents: true, RootlessControlPlane: false}
