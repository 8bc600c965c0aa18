apiVersion: v2
name: aws-ccm
description: A cloud-controller-manager for AWS that labels Nodes with their place in EC2's network
type: application
version: 0.2.0
appVersion: 0.2.0
