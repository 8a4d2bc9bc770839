apiVersion: v2
name: creel
description: A remote shuffle service for Spark, Flink and other clients of Apache Celeborn
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
