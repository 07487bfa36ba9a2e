apiVersion: v2
name: spillway
description: An inference server for quantized language models
type: application
version: 0.1.0
appVersion: 0.1.0
annotations:
  artifacthub.io/license: Apache-2.0
