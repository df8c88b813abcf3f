repo:
  namespace: facegen
  api: v2.0
