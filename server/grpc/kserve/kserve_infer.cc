#include "server/grpc/kserve/kserve_infer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "server/grpc/call_metadata.h"
#include "server/grpc/grpc_limits.h"
#include "server/grpc/kserve/kserve_reply.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// One inference request. The service calls Read, and then OnUpdate, one at a time.
class KserveInference {
 public:
  KserveInference(std::shared_ptr<Exchange> exchange, bool in_stream)
      : exchange_(std::move(exchange)), in_stream_(in_stream) {}

  static void Start(const std::shared_ptr<Exchange>& exchange, bool in_stream) {
    const auto self = std::make_shared<KserveInference>(exchange, in_stream);
    exchange->Generate([self] { return self->Read(); },
                       [self](const Update& update) { self->OnUpdate(update); });
  }

 private:
  absl::StatusOr<inference::ModelInferRequest> Decode() {
    decoded_ = true;
    inference::ModelInferRequest proto;
    SPILLWAY_RETURN_IF_ERROR(exchange_->Decode(proto));
    if (proto.id().size() > kMaxKserveIdBytes) {
      return BadField("id", "is longer than {} bytes; shorten it", kMaxKserveIdBytes);
    }
    head_.set_id(proto.id());
    return proto;
  }

  absl::StatusOr<GenerationRequest> Read() {
    SPILLWAY_ASSIGN_OR_RETURN(const inference::ModelInferRequest proto, Decode());
    SPILLWAY_ASSIGN_OR_RETURN(
        const ServedModel* model,
        FindKserveModel(exchange_->service(), proto.model_name(), proto.model_version()));
    SPILLWAY_ASSIGN_OR_RETURN(KserveRequest request, ReadKserveRequest(proto));
    if (request.generation.stream && !in_stream_) {
      return BadField("stream", "needs several responses; call ModelStreamInfer");
    }
    // Each choice of the reply repeats the prompt, and the reply is copied on its way out.
    const size_t choices = std::clamp<int64_t>(request.generation.n, 1, kMaxChoices);
    SPILLWAY_RETURN_IF_ERROR(exchange_->ticket()->Hold(Ticket::Use::kSequences,
                                                       4 * choices * request.style.prefix.size()));
    head_.set_model_name(model->name);
    head_.set_model_version(kKserveModelVersion);
    reply_.emplace(std::move(request.style), request.generation.n, *model->tokenizer);
    return std::move(request.generation);
  }

  void OnUpdate(const Update& update) {
    if (update.end && !update.end->ok()) {
      Refuse(*update.end);
    } else if (!update.end && update.choices.empty()) {
      exchange_->SendNothing();
    } else {
      inference::ModelStreamInferResponse wrapper = Wrapper(update.end.has_value());
      reply_->AddOutputs(update, *wrapper.mutable_infer_response());
      const google::protobuf::Message* response = &wrapper;
      if (!in_stream_) response = &wrapper.infer_response();
      update.end ? exchange_->SendLast(*response) : exchange_->Send(*response);
    }
  }

  void Refuse(const absl::Status& error) {
    exchange_->End(error);
    if (exchange_->errors_end_call()) return;
    // A server that is not ready refuses a request unread, but the client needs its id.
    if (!decoded_) Decode().IgnoreError();
    // tritonclient shows only the message, so Triton puts the id there too.
    const std::string& id = head_.id();
    inference::ModelStreamInferResponse wrapper = Wrapper(/*last=*/true);
    wrapper.set_error_message((id.empty() ? "" : fmt::format("[request id: {}] ", id)) +
                              WireMessageOf(error));
    exchange_->SendLast(wrapper);
  }

  [[nodiscard]] inference::ModelStreamInferResponse Wrapper(bool last) const {
    inference::ModelStreamInferResponse wrapper;
    inference::ModelInferResponse& response = *wrapper.mutable_infer_response();
    response = head_;
    if (in_stream_) (*response.mutable_parameters())["triton_final_response"].set_bool_param(last);
    return wrapper;
  }

  std::shared_ptr<Exchange> exchange_;
  bool in_stream_;
  bool decoded_ = false;
  inference::ModelInferResponse head_;  // what every response repeats
  std::optional<KserveReply> reply_;
};

}  // namespace

absl::StatusOr<const ServedModel*> FindKserveModel(const Service& service, std::string_view name,
                                                   std::string_view version) {
  if (version.empty() || version == kKserveModelVersion) return service.FindModel(name);
  return absl::NotFoundError(fmt::format("the model has no version {}; ask for '{}'",
                                         Printable(version), kKserveModelVersion));
}

void AnswerKserveCall(const std::shared_ptr<Exchange>& exchange) {
  KserveInference::Start(exchange, /*in_stream=*/false);
}

void AnswerInKserveStream(const std::shared_ptr<Exchange>& exchange) {
  KserveInference::Start(exchange, /*in_stream=*/true);
}

}  // namespace spillway
