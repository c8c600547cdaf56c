-- Forwards each MR series, once no image has come for StableAge seconds, to the first node that takes it.
local NODES = {'node-a', 'node-b', 'node'}

function OnStableSeries(seriesId, tags)
  if tags['Modality'] ~= 'MR' then
    return
  end
  for _, node in ipairs(NODES) do
    local modality = '/modalities/' .. node
    if RestApiPost(modality .. '/echo', '{"Timeout": 3}') and RestApiPost(modality .. '/store', seriesId) then
      return
    end
  end
  error('No node took series ' .. seriesId .. ': send it again from Orthanc')
end
