import torch
from torch import nn

lstm = nn.LSTM(3, 5, 2, batch_first=True).cuda().half()
words = torch.ones(2, 4, 3, device="cuda", dtype=torch.half)
packed = nn.utils.rnn.pack_padded_sequence(words, [4, 2], batch_first=True)
nn.utils.rnn.pad_packed_sequence(lstm(packed)[0])[0].sum().backward()
with torch.no_grad():
    lstm.eval()(words)
nn.GRUCell(3, 5).cuda()(torch.ones(2, 3, device="cuda")).sum().backward()
