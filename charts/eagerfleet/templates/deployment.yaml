apiVersion: apps/v1
kind: Deployment
metadata: {{- include "eagerfleet.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "eagerfleet.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "eagerfleet.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "eagerfleet.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      # Not an anti-affinity, whose matchLabelKeys is off by default before Kubernetes 1.31.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "eagerfleet.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "eagerfleet.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - {{ printf "--image=%s" (include "eagerfleet.image" .) | quote }}
            - --own-namespace={{ .Release.Namespace }}
            - --lease={{ include "eagerfleet.name" . }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- range .Values.notices.taints }}
            - {{ printf "--notice-taint=%s" . | quote }}
            {{- end }}
            {{- range .Values.notices.conditions }}
            - {{ printf "--notice-condition=%s" . | quote }}
            {{- end }}
          env:
            - {name: EAGERFLEET_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
