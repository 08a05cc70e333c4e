# From the repository's root:
#   docker build --file cluster/gateway/Dockerfile --tag paddock-gateway .
FROM node:24-slim AS build
WORKDIR /source
COPY package.json package-lock.json .npmrc tsconfig.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build

FROM node:24-slim
WORKDIR /paddock
# The bundle holds its dependencies, and finds its other files through package.json.
COPY --from=build /source/package.json ./
COPY --from=build /source/dist dist
# A numeric id, so that Kubernetes can verify that the user is not root.
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["node", "dist/paddock.js", "gateway", "--host", "0.0.0.0"]
