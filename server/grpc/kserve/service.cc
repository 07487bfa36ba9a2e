#include "server/grpc/kserve/service.h"

#include <string>

#include "kserve/v2/inference.pb.h"
#include "server/grpc/kserve/request.h"

namespace spillway {
namespace {

// Clients such as GenAI-Perf choose their inputs by the backend's name.
constexpr const char* kKserveBackend = "vllm";

int64_t OutputLength(const KserveTensor& output) {
  return output.name == "num_input_tokens" ? 1 : -1;
}

inference::DataType ConfigTypeOf(const KserveTensor& tensor) {
  if (tensor.datatype == "BYTES") return inference::TYPE_STRING;
  if (tensor.datatype == "BOOL") return inference::TYPE_BOOL;
  return tensor.datatype == "FP32" ? inference::TYPE_FP32 : inference::TYPE_UINT32;
}

absl::Status AnswerLive(const Service& /*service*/, const inference::ServerLiveRequest& /*request*/,
                        inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status AnswerReady(const Service& service, const inference::ServerReadyRequest& /*request*/,
                         inference::ServerReadyResponse& response) {
  response.set_ready(service.health().ok());
  return absl::OkStatus();
}

absl::Status AnswerModelReady(const Service& service, const inference::ModelReadyRequest& request,
                              inference::ModelReadyResponse& response) {
  response.set_ready(service.health().ok() &&
                     FindKserveModel(service, request.name(), request.version()).ok());
  return absl::OkStatus();
}

absl::Status DescribeServer(const Service& /*service*/,
                            const inference::ServerMetadataRequest& /*request*/,
                            inference::ServerMetadataResponse& response) {
  response.set_name("spillway");
  response.set_version(SPILLWAY_VERSION);
  response.add_extensions("model_configuration");
  response.add_extensions("parameters");
  return absl::OkStatus();
}

absl::Status DescribeTensors(const Service& service, const inference::ModelMetadataRequest& request,
                             inference::ModelMetadataResponse& response) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model,
                            FindKserveModel(service, request.name(), request.version()));
  response.set_name(model->name);
  response.add_versions(kKserveModelVersion);
  response.set_platform(kKserveBackend);
  const auto describe = [](const KserveTensor& tensor, int64_t length, auto& metadata) {
    metadata.set_name(std::string(tensor.name));
    metadata.set_datatype(std::string(tensor.datatype));
    metadata.add_shape(length);
  };
  for (const KserveTensor& input : kKserveInputs) describe(input, 1, *response.add_inputs());
  for (const KserveTensor& output : kKserveOutputs) {
    describe(output, OutputLength(output), *response.add_outputs());
  }
  return absl::OkStatus();
}

absl::Status DescribeConfig(const Service& service, const inference::ModelConfigRequest& request,
                            inference::ModelConfigResponse& response) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model,
                            FindKserveModel(service, request.name(), request.version()));
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(model->name);
  config.set_backend(kKserveBackend);
  config.mutable_model_transaction_policy()->set_decoupled(true);
  const auto describe = [](const KserveTensor& tensor, int64_t length, auto& entry) {
    entry.set_name(std::string(tensor.name));
    entry.set_data_type(ConfigTypeOf(tensor));
    entry.add_dims(length);
  };
  for (const KserveTensor& input : kKserveInputs) {
    inference::ModelInput& entry = *config.add_input();
    describe(input, 1, entry);
    entry.set_optional(input.name != "text_input");
  }
  for (const KserveTensor& output : kKserveOutputs) {
    describe(output, OutputLength(output), *config.add_output());
  }
  return absl::OkStatus();
}

absl::Status ListModels(const Service& service,
                        const inference::RepositoryIndexRequest& /*request*/,
                        inference::RepositoryIndexResponse& response) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
  auto& entry = *response.add_models();
  entry.set_name(model->name);
  entry.set_version(kKserveModelVersion);
  entry.set_state("READY");
  return absl::OkStatus();
}

template <typename Request, typename Response>
UnaryHandler<Request, Response> BindService(const Service& service,
                                            absl::Status (*respond)(const Service&, const Request&,
                                                                    Response&)) {
  return [&service, respond](const Request& request, Response& response) {
    return respond(service, request, response);
  };
}

}  // namespace

std::vector<GrpcMethod> KserveMethods(const Service& service) {
  return {
      ProbeMethod("/inference.GRPCInferenceService/ServerLive", BindService(service, AnswerLive)),
      ProbeMethod("/inference.GRPCInferenceService/ServerReady", BindService(service, AnswerReady)),
      ProbeMethod("/inference.GRPCInferenceService/ModelReady",
                  BindService(service, AnswerModelReady)),
      OffloadedMethod("/inference.GRPCInferenceService/ServerMetadata",
                      BindService(service, DescribeServer)),
      OffloadedMethod("/inference.GRPCInferenceService/ModelMetadata",
                      BindService(service, DescribeTensors)),
      OffloadedMethod("/inference.GRPCInferenceService/ModelConfig",
                      BindService(service, DescribeConfig)),
      OffloadedMethod("/inference.GRPCInferenceService/RepositoryIndex",
                      BindService(service, ListModels)),
      {"/inference.GRPCInferenceService/ModelInfer", GrpcMethod::Kind::kOneRequest,
       AnswerKserveCall},
      {"/inference.GRPCInferenceService/ModelStreamInfer", GrpcMethod::Kind::kRequestStream,
       AnswerInKserveStream},
  };
}

}  // namespace spillway
