apiVersion: v2
name: quorate
description: An exact, durable rate limit and quota cluster
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [rate-limit, quota, raft, metering]
